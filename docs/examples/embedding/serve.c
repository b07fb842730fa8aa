// Loads an artifact that takes `x` of float32[?, 2], and serves it to 8
// threads.

#include "qdq-c/Runtime.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { kNumThreads = 8, kNumRequests = 1000 };
static QdqModel *model;

static void check(QdqError *error) {
  if (!error)
    return;
  fprintf(stderr, "error: %s\n", qdqErrorGetMessage(error));
  exit(1);
}

// Replaces its input by the sum of all that the model answered.
static void *serve(void *number) {
  float x[] = {(float)*(double *)number, 255};
  QdqTensor input = {"x", QdqDTypeF32, 2, (int64_t[]){1, 2}, x};
  QdqRunOptions options = {.numThreads = 1};
  double sum = 0;
  for (int request = 0; request < kNumRequests; ++request) {
    QdqOutputs *outputs = NULL;
    check(qdqModelRun(model, &input, 1, &options, &outputs));
    sum += *(const float *)qdqOutputsGet(outputs, 0).data;
    qdqOutputsDestroy(outputs);
  }
  *(double *)number = sum;
  return NULL;
}

int main(int argc, char **argv) {
  QdqArtifact *artifact = NULL;
  check(qdqArtifactRead(argc > 1 ? argv[1] : "model.qdq", &artifact));
  check(qdqModelCreate(artifact, NULL, &model));
  qdqArtifactDestroy(artifact);

  pthread_t threads[kNumThreads];
  double numbers[kNumThreads];
  for (int i = 0; i < kNumThreads; ++i) {
    numbers[i] = i;
    pthread_create(&threads[i], NULL, serve, &numbers[i]);
  }
  for (int i = 0; i < kNumThreads; ++i) {
    pthread_join(threads[i], NULL);
    printf("thread %d: %.9g\n", i, numbers[i] / kNumRequests);
  }
  qdqModelDestroy(model);
}

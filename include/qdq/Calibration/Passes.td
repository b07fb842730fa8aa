//===- Passes.td - Passes that run the model on data -------*- tablegen -*-===//

#ifndef QDQ_CALIBRATION_PASSES_TD
#define QDQ_CALIBRATION_PASSES_TD

include "mlir/Pass/PassBase.td"

class QDQ_CalibratingPass<string name> : Pass<name, "::mlir::ModuleOp"> {
  list<Option> dataOptions = [
    Option<"batches", "batches", "std::string", "",
           "A safetensors file, or a folder with one for each batch">,
    Option<"weights", "weights", "std::string", "",
           "The weights; by default `qdq.weights`, in the current folder">
  ];
  let options = dataOptions;
}

def ChooseSchemesPass : QDQ_CalibratingPass<"qdq-choose-schemes"> {
  let summary = "Finds the cheapest scheme that keeps each layer accurate";
  let description = [{
    Gives a `qdq.choice` to each layer that the recipe leaves to its preset.
    `qdq-insert-fake-quant`, with the same recipe, then follows it.

    The float model runs over three batches in four, which give each feature of a
    layer's input its range and its RMS. The other batches show what error each rung
    would have with those, clipping included. A single batch is split by its rows, or
    for a convolution by its samples. Layers that share an input or a weight choose together.

    | Layer | Takes the first rung |
    |---|---|
    | In general | With an error of 1.5% at most, or within a quarter of the best |
    | A convolution | The same, but 4.5% will do for a calibrated range |
    | A linear one, in a model without logits | Within a twentieth of the best |
    | Without evidence, or with weights of under 8 bits | The safest with integer inputs |

    `wide` is taken if it halves an error of over 6%, or of over 1% in a convolution that
    is grouped or reads one pixel. No range is calibrated from under 128 values of each
    feature, nor in a model with depthwise layers. Attention gets `plain`, which is bf16,
    if that moves its scores by 0.015 at most, and otherwise `wide`.

    The factors and the means in the choice are those of all batches.
  }];
  let options = !listconcat([
    Option<"recipe", "recipe", "std::string", [{"w8a8"}],
           "A preset, or the path of a recipe file">], dataOptions);
}

def CalibratePass : QDQ_CalibratingPass<"qdq-calibrate"> {
  let summary = "Records the ranges of activations on sample inputs";
  let description = [{
    Compiles the module without the quantizers that take a range, and runs it on one
    batch after another. The ranges become the values of their globals, and each
    `qdq.observe` is removed. One with `qdq.clipping` gets its range from a histogram.

    Before that, it does whatever `qdq-smooth` and `qdq-gptq` have yet to do.
  }];
}

def SmoothPass : QDQ_CalibratingPass<"qdq-smooth"> {
  let summary = "Moves the outliers of activations into the weights";
  let description = [{
    SmoothQuant, for the quantizers with `qdq.smoothing`. Feature `j` of a group's
    activation is divided by `max|x_j|^strength / rms(w_j)^(1 - strength)`, and its
    weights are multiplied by that. The factors have a geometric mean of 1, and are
    powers of two for 16-bit tensors.

    The paper takes the greatest weight, and not the RMS. But one large weight costs only
    its own row, which has its own scale. And here a peak counts as at least the mean
    peak, or else a feature that calibration found quiet would be clipped later.

    If nothing else reads the activation, the division goes through ops with the
    `ScalingRole` into constants, such as the weight and the bias of a norm. Otherwise
    it is an elementwise op, which joins the kernel of the producer.
  }];
}

def GPTQPass : QDQ_CalibratingPass<"qdq-gptq"> {
  let summary = "Rounds each weight so that its layer's output changes least";
  let description = [{
    GPTQ, for the quantizers with `qdq.gptq`. It takes a layer's input features from
    the largest to the smallest, and each makes up for the errors of those before it.
    The result is a new global `NAME.gptq`.

    The scales stay those of plain rounding, unless they are searched, for groups of up
    to 128. Then the features go group by group, and each group is rounded with eight
    scales from 0.91 to 1.13 times its own. The best become the global `NAME.scale`.

    The Hessian is damped by its mean diagonal times 0.01, plus 0.2 for each feature
    per input. Its diagonal also grows by a fifth, so that the rounding suits inputs
    unlike the data.

    The layers go in about eight stages, of 16 to 512 MiB with their matrices. Each stage
    runs the batches with the rounded weights of those before, and through the float
    model too. It makes up for a quarter of the difference, as in GPTAQ.
  }];
}

#endif // QDQ_CALIBRATION_PASSES_TD

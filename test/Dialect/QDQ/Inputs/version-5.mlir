func.func private @step(tensor<?x?xi64> {qdq.role = "tokens"}, tensor<?x?x4xf32> {qdq.state = #qdq.state<"keys", axis 1>})
    -> (tensor<?x9xf32> {qdq.role = "logits"}, tensor<?x?x4xf32> {qdq.state = #qdq.state<"keys", axis 1>})

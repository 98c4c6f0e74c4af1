"""Run a compiled graph on batches of images or arrays.

The entry point is `session.InferenceSession`. Every call takes the same path:

    batching        splits the inputs into batches
    scheduler       pipelines one request per batch, and retries after an fp16 overflow
    request         enqueues the upload, the input stage, the body, the output stage, the download
    input_stages    convert arrays or images to the input tensor
    executable      is the body: the graph compiled for one batch size and precision
    output_stages   convert the output tensors to arrays or class scores
    box_stages      convert them to candidates, or to final boxes

`benchmark` and `tuning` implement `darkcl bench` and `darkcl tune`.
"""

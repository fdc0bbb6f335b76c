"""NMS and SSD's last layer as single operators of OpenVINO, ONNX Runtime and OpenCV.

Each builder compiles a model for the inputs' shapes, then returns the call to time.
"""

import os

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# The defaults of fastprior.detect, under Caffe's names.
NMS_THRESHOLD, TOP_K, KEEP_TOP_K = 0.45, 400, 200


def onnxruntime_nms(boxes, scores, threshold, most, threads):
    import onnx.parser
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    model = onnx.parser.parse_model(f"""<ir_version: 7, opset_import: ["": 11]>
        nms (float[1, {len(boxes)}, 4] boxes, float[1, 1, {len(boxes)}] scores)
        => (int64[kept, 3] rows)
        <int64[1] most = {{{most}}}, float[1] threshold = {{{threshold}}}>
        {{ rows = NonMaxSuppression(boxes, scores, most, threshold) }}""")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    feed = {"boxes": boxes[None], "scores": scores[None, None]}
    return lambda: session.run(None, feed)[0][:, 2]


def _openvino(operator, inputs, threads):
    """Its quickest way in: the inputs are bound once, where they lie. The result is a view."""
    import openvino
    from openvino import opset13

    parameters = [opset13.parameter(array.shape, array.dtype) for array in inputs]
    model = openvino.Model([operator(opset13, *parameters).output(0)], parameters)
    # Pinning would bind this thread to a core for the other sides too.
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": "f32",
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,
    }
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()
    for i, array in enumerate(inputs):
        request.set_input_tensor(i, openvino.Tensor(array, shared_memory=True))
    return lambda alive=inputs: request.infer(share_outputs=True)[0]


def openvino_nms(boxes, scores, threshold, most, threads):
    def operator(ops, *inputs):
        limits = np.int64(most), np.float32(threshold), np.float32(0)
        return ops.non_max_suppression(*inputs, *map(ops.constant, limits))

    run = _openvino(operator, (boxes[None], scores[None, None]), threads)
    return lambda: run()[:, 2].copy()


def extent(priors):
    """What divides the priors' corners to normalize them."""
    return 1 if priors.normalized else np.tile(priors.image_size[::-1], 2)


def _caffe_inputs(priors, deltas, scores):
    """Flat deltas and scores, and normalized priors above their variances."""
    corners = priors.boxes / extent(priors)
    table = np.float32([[corners.ravel(), np.tile(priors.variances, len(priors))]])
    return deltas.reshape(len(deltas), -1), scores.reshape(len(scores), -1), table


def openvino_detect(priors, deltas, scores, confidence, threads):
    """Rows of image, label, score and normalized box, with an image of -1 after the last."""
    *inputs, table = _caffe_inputs(priors, deltas, scores)
    settings = {
        "background_label_id": 0,
        "clip_before_nms": True,
        "code_type": "caffe.PriorBoxParameter.CENTER_SIZE",
        "confidence_threshold": confidence,
        "keep_top_k": [KEEP_TOP_K],
        "nms_threshold": NMS_THRESHOLD,
        "normalized": True,
        "top_k": TOP_K,
    }

    def operator(ops, *inputs):
        return ops.detection_output(*inputs, ops.constant(table), settings)

    run = _openvino(operator, tuple(inputs), threads)
    return lambda: run()[0, 0].copy()


def opencv_detect(priors, deltas, scores, confidence):
    """Rows as OpenVINO's, with zeros after the last. Caffe's layer does not clip before its NMS."""
    import cv2

    inputs = dict(zip("abc", _caffe_inputs(priors, deltas, scores), strict=True))
    header = "".join(
        f'input: "{name}" input_shape {{ dim: {" dim: ".join(map(str, array.shape))} }}\n'
        for name, array in inputs.items()
    )
    layer = f"""layer {{
        name: "rows" top: "rows" type: "DetectionOutput" bottom: "a" bottom: "b" bottom: "c"
        detection_output_param {{
            background_label_id: 0 code_type: CENTER_SIZE confidence_threshold: {confidence}
            keep_top_k: {KEEP_TOP_K} num_classes: {scores.shape[-1]} share_location: true
            nms_param {{ nms_threshold: {NMS_THRESHOLD} top_k: {TOP_K} }}
        }}
    }}"""
    net = cv2.dnn.readNetFromCaffe(np.frombuffer((header + layer).encode(), np.uint8))
    for name, array in inputs.items():
        net.setInput(array, name)
    return lambda: net.forward()[0, 0]

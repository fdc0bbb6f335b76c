from ..support import recorded


def cases(*operations):
    return recorded("decode_nms", lambda case: case.params["op"] in operations)

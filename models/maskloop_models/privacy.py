"""Switching off what our libraries report to their makers. They read these variables when imported."""

import os

_OPT_OUTS = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",  # NNCF reports through the same package
    "ORT_DISABLE_TELEMETRY": "1",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_OFFLINE": "true",
}


def opt_out_of_telemetry() -> None:
    os.environ.update(_OPT_OUTS)

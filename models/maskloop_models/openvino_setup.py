from maskloop_models.runtimes.openvino_setup import native_precision

__all__ = ["native_precision"]

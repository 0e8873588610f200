"""Training, evaluating and deploying the segmenters."""

import maskloop_models  # noqa: F401  (opts out of telemetry before any module here imports a runtime)

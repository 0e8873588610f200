"""SAM2, the box detectors, the three segmenters and the runtimes that execute them."""

from maskloop_models.privacy import opt_out_of_telemetry

opt_out_of_telemetry()

"""Background work. A sync derives every job from Label Studio and the workspace, so any job may be lost."""

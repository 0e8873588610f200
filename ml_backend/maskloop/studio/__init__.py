"""The edge towards Label Studio: its API, its images, its labels and the settings of its projects."""

"""Labels between Label Studio and dataset folders: export, import and convert."""

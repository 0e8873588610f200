"""Label Studio's own settings, plus the add-on. Name this module in DJANGO_SETTINGS_MODULE."""

import os

# While they load, those settings read themselves through Django, which looks them up under this name.
os.environ["DJANGO_SETTINGS_MODULE"] = "label_studio.core.settings.label_studio"

from label_studio.core.settings.label_studio import *  # noqa: F403
from label_studio.core.settings.label_studio import MIDDLEWARE

MIDDLEWARE.append(f"{__package__}.middleware.AddOnMiddleware")
os.environ["DJANGO_SETTINGS_MODULE"] = __name__

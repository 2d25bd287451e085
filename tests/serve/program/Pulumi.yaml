name: serving
description: The cluster and the service alone, with their settings read from settings.json
runtime: python

name: registry-alone
description: One of rankyard's components in a program of your own
runtime:
  name: python
  options:
    virtualenv: ../../.venv # Any environment with rankyard[infra].

name: rankyard
description: GPU capacity on AWS for multi-node training and serving
runtime:
  name: python
  options:
    virtualenv: .venv

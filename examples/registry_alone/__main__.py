"""An ECR repository and nothing else. In this folder: pulumi stack init dev, then pulumi up."""

import pulumi

from rankyard.components import Registry, RegistrySettings

registry = Registry("bert", RegistrySettings(name="dl1_bert_train"), tags={"team": "nlp"})
pulumi.export("url", registry.url)

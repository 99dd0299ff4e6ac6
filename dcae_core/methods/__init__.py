"""The registry. A method listed here can be trained, evaluated and stored, and is in the contract tests."""

from dcae_core.errors import unknown
from dcae_core.methods.autoencoder import AutoEncoder
from dcae_core.methods.base import Method, MethodConfig
from dcae_core.methods.fill import Fill
from dcae_core.methods.ip_basic import IpBasic

METHODS: dict[str, type[Method]] = {
    "autoencoder": AutoEncoder,
    "fill": Fill,
    "ip-basic": IpBasic,
}


def method_class(name: str) -> type[Method]:
    if name not in METHODS:
        raise unknown("method", name, METHODS)
    return METHODS[name]


def build(config: MethodConfig) -> Method:
    return method_class(config.name)(config)

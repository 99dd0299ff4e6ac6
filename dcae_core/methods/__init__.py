"""The registry. A method listed here can be trained, evaluated and stored, and is in the contract tests."""

from dcae_core.errors import UsageError, unknown
from dcae_core.methods.adnn import Adnn
from dcae_core.methods.autoencoder import AutoEncoder
from dcae_core.methods.base import Method, MethodConfig
from dcae_core.methods.cspn import Cspn
from dcae_core.methods.cspn_plus import CspnPlus
from dcae_core.methods.ddp import Ddp
from dcae_core.methods.deeplidar import DeepLidar
from dcae_core.methods.depth_coeff import DepthCoeff
from dcae_core.methods.depth_normal import DepthNormal
from dcae_core.methods.fill import Fill
from dcae_core.methods.fusenet import FuseNet
from dcae_core.methods.grid_blend import GridBlend
from dcae_core.methods.image_reconstruction import ImageReconstruction
from dcae_core.methods.interpolation import Bilateral, NadarayaWatson, Nearest
from dcae_core.methods.ip_basic import IpBasic
from dcae_core.methods.kbnet import KbNet
from dcae_core.methods.nconv import Nconv
from dcae_core.methods.nlspn import Nlspn
from dcae_core.methods.nn_cnn import NnCnn
from dcae_core.methods.plus import Plus
from dcae_core.methods.scafffusion import ScaffFusion
from dcae_core.methods.sgdu import Sgdu
from dcae_core.methods.sparse_convs import SparseConvs
from dcae_core.methods.sparse_to_dense import SparseToDense
from dcae_core.methods.spn import Spn
from dcae_core.methods.tgv import Tgv
from dcae_core.methods.voiced import Voiced

METHODS: dict[str, type[Method]] = {
    "adnn": Adnn,
    "autoencoder": AutoEncoder,
    "bilateral": Bilateral,
    "cspn": Cspn,
    "cspn++": CspnPlus,
    "dcae-plus": Plus,
    "ddp": Ddp,
    "deeplidar": DeepLidar,
    "depth-coeff": DepthCoeff,
    "depth-normal": DepthNormal,
    "fill": Fill,
    "fusenet": FuseNet,
    "grid-blend": GridBlend,
    "ip-basic": IpBasic,
    "ir": ImageReconstruction,
    "kbnet": KbNet,
    "nadaraya-watson": NadarayaWatson,
    "nconv": Nconv,
    "nearest": Nearest,
    "nlspn": Nlspn,
    "nn-cnn": NnCnn,
    "s2d": SparseToDense,
    "scafffusion": ScaffFusion,
    "sgdu": Sgdu,
    "sparse-convs": SparseConvs,
    "spn": Spn,
    "tgv": Tgv,
    "voiced": Voiced,
}
BUILT_IN = frozenset(METHODS)


def register[Registered: type[Method]](method: Registered) -> Registered:
    """Decorate a method that lives outside this package. Its name is the default of its config's `name`."""
    fields = getattr(method, "Config", MethodConfig).model_fields
    if shadowed := [key for key in fields if isinstance(getattr(MethodConfig, key, None), property)]:
        raise UsageError(
            f"In {method.__name__}'s Config, {shadowed[0]} must be a ClassVar or a property, not a setting."
        )
    name = fields["name"].default
    if not isinstance(name, str):
        raise UsageError(f'{method.__name__} needs a Config whose name has a default: name: str = "mine".')
    if name in BUILT_IN:
        raise UsageError(f"{method.__name__} takes the name of the built-in '{name}'. Choose another.")
    METHODS[name] = method
    return method


def method_class(name: str) -> type[Method]:
    if name not in METHODS:
        raise UsageError(
            f"{unknown('method', name, METHODS)} For a method of your own, add --plugin FILE.py."
        )
    return METHODS[name]


def build(config: MethodConfig) -> Method:
    return method_class(config.name)(config)

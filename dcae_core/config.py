"""Everything that decides a run's result. Where it runs (workers, GPUs) is not in here."""

from typing import Any, Literal, Self

from pydantic import Field, SerializeAsAny, ValidationInfo, field_validator, model_validator

from dcae_core.errors import unknown
from dcae_core.evaluation import EvaluationConfig
from dcae_core.hardware import Precision
from dcae_core.methods import method_class
from dcae_core.methods.base import ImageKind, Method, MethodConfig, OtherKind
from dcae_core.settings import Settings

DepthNorm = Literal[1, 2, "1+2", "1+rms", "huber", "relative"]


class DataConfig(Settings):
    target: Literal["points", "truth", "none"] = "points"
    """What the depth loss compares with: the LiDAR's own points, the ground truth, or nothing."""
    sweeps: int = Field(0, ge=0, le=50)
    """How many scans of nearby frames are merged into a target of points."""
    drop_disagreeing: bool = True
    """Whether to drop merged points that the frame's own points contradict."""
    hidden_share: float = Field(0, ge=0, lt=1)
    """The share of the points to hide from the input. Without merged scans, they alone are the target."""
    thinned_share: float = Field(0, ge=0, lt=1)
    """The share of the points that half of the crops lose from their input. The target keeps them."""
    drop_see_through: bool = False
    """Whether to drop occluded points from a target of points. The input keeps them."""
    drop_outliers: bool = False
    """Whether a single scan's target drops each point that is over 1.5 m behind another within 3 pixels."""
    keep_edges: bool = False
    """Whether a single scan's point counts as occluded only if nearer points enclose it."""
    image: Literal["own", "other", "constant"] = "own"
    """The image that training gets. `other`, a distant frame's, and `constant` are controls."""
    headroom: int = Field(0, ge=0)
    """How many rows above the LiDAR's top beam a crop may take in."""
    flip: bool = True
    """Whether half of the crops are mirrored."""
    rotation_deg: float = Field(0, ge=0, le=45)
    """The most that a crop is rotated, either way."""
    zoom: float = Field(1, ge=1, le=4)
    """The most that a crop is enlarged, and its depth divided, by."""
    colour_jitter: float = Field(0, ge=0, lt=1)
    """How far brightness, contrast and saturation may stray from 1."""
    drawn_points: int = Field(0, ge=0)
    """How many points to draw anew from each frame's ground truth, as the input."""

    @property
    def merges(self) -> bool:
        return self.target == "points" and self.sweeps > 0


class LossConfig(Settings):
    depth_norm: DepthNorm = 1
    """The depth loss: L1, L2, their sum, L1 plus 0.4 of each crop's RMSE, Huber, or L1 over the depth."""
    depth_weight: float = Field(1, ge=0)
    """The weight of the depth loss."""
    smoothness_weight: float = Field(0, ge=0)
    """The weight of the depth's mean absolute second differences, in metres."""
    photometric_weight: float = Field(0, ge=0)
    """The weight of the colour error against a neighbouring frame, warped by the depth."""
    colour_weight: float = Field(0, ge=0)
    """The weight of the colour error against `other_frames`, at full resolution and in 0-1."""
    structure_weight: float = Field(0, ge=0)
    """The weight of (1 - SSIM) / 2 against `other_frames`."""
    other_frames: Literal["neighbours", "stereo"] = "neighbours"
    """What those two compare with: the previous and the next frame, or the other camera's."""
    skip_points: bool = False
    """Whether those two leave out the pixels that have a depth target."""
    poses: Literal["estimated", "learned"] = "estimated"
    """Whether the motion to the neighbours is found beforehand, or by a network that trains alongside."""
    edge_smoothness_weight: float = Field(0, ge=0)
    """The weight of the depth's first differences, which count less at the image's edges."""

    @property
    def views(self) -> tuple[OtherKind, ...]:
        """The other frames that it reads from the batch."""
        if not (self.colour_weight or self.structure_weight):
            return ()
        return ("stereo",) if self.other_frames == "stereo" else ("previous", "next")

    @property
    def learns_poses(self) -> bool:
        return "next" in self.views and self.poses == "learned"


class OptimizerConfig(Settings):
    """Adam. The rate rises linearly over the first `warm_up` of the steps, and follows a cosine to 0."""

    learning_rate: float = Field(1e-3, gt=0)
    """The highest learning rate of the schedule."""
    kernels: Literal["adam", "muon"] = "adam"
    """What steps the layers' weights. Biases and gains always have Adam."""
    warm_up: float = Field(0.05, ge=0, le=1)
    """The share of the steps over which the rate rises."""
    max_gradient_norm: float = Field(1.0, gt=0)
    """The norm at which the gradient is clipped."""
    weight_decay: float = Field(0, ge=0)
    """Adam's L2 penalty."""
    freeze_norms_at: float = Field(1, ge=0, le=1)
    """The share of the steps after which batch norms keep their statistics. Small crops need this."""


class Budget(Settings):
    steps: int = Field(ge=0, le=100_000_000)
    """The number of training steps."""
    batch_size: int = Field(8, ge=1, le=4096)
    """The crops in a step, over all workers."""
    crop_height: int = Field(64, ge=16)
    """The height of a training crop, in pixels."""
    crop_width: int = Field(192, ge=16)
    """The width of a training crop, in pixels."""
    validations: int = Field(5, ge=0, le=1000)
    """The number of points on the validation curve."""
    curve_frames: int = Field(2, ge=1)
    """The frames scored for each of those points."""
    validation_frames: int | None = Field(None, ge=1)
    """The most frames for the final score, evenly spaced. `null` takes all."""

    def __str__(self) -> str:
        return f"{self.steps:,} steps of {self.batch_size} crops of {self.crop_height}x{self.crop_width}"


BUDGETS = {
    "smoke": Budget(steps=4, batch_size=4, validations=1, curve_frames=1, validation_frames=10),
    "demo": Budget(steps=80, batch_size=4, validations=4, curve_frames=1, validation_frames=10),
    "quick": Budget(steps=800, validation_frames=100),
    # 20 passes over KITTI's 85,898 frames. The paper gives its frame size, but not its schedule.
    "paper": Budget(steps=215_000, crop_height=352, crop_width=1216, validations=20, curve_frames=100),
}


class RunConfig(Settings):
    method: SerializeAsAny[MethodConfig]
    data: DataConfig = DataConfig()
    loss: LossConfig = LossConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    evaluation: SerializeAsAny[EvaluationConfig] = EvaluationConfig()
    budget: Budget = BUDGETS["quick"]
    init: str | None = Field(None, min_length=1)
    """A checkpoint to start from, in place of random weights."""
    precision: Precision = "auto"
    """Of training. `auto` takes bf16 where all the hardware has it natively."""
    cuda_graphs: bool | Literal["auto"] = "auto"
    """Whether a lone GPU worker replays its step. `auto` does for the built-in methods, which allow it."""
    seed: int = Field(0, ge=0, lt=2**32)
    """It decides the first weights and every crop."""

    @field_validator("method", mode="before")
    @classmethod
    def _as_its_own_class(cls, method: Any) -> Any:
        # As the base class it would lose its fields, and different trials would share one identity.
        if isinstance(method, dict):
            if not isinstance(method.get("name"), str):
                raise ValueError("it needs a name, such as autoencoder")
            return method_class(method["name"]).Config.model_validate(method)
        return method

    @field_validator("evaluation", mode="before")
    @classmethod
    def _as_its_methods(cls, evaluation: Any, info: ValidationInfo) -> Any:
        """Another method's setting is dropped where it is `own`, which leaves any method as it is."""
        values = evaluation.model_dump() if isinstance(evaluation, EvaluationConfig) else evaluation
        if "method" not in info.data or not isinstance(values, dict):
            return evaluation
        kind = info.data["method"].Evaluation
        return kind.model_validate({k: v for k, v in values.items() if k in kind.model_fields or v != "own"})

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        _ = self.scored_method
        if self.data.target == "none" and not (
            self.loss.photometric_weight or self.loss.views or self.has_own_losses
        ):
            raise ValueError("data.target=none leaves nothing to learn from; set loss.photometric_weight too")
        if (self.loss.photometric_weight or self.training_frames) and self.data.image != "own":
            raise ValueError("a loss between frames needs data.image=own")
        if self.data.drawn_points and self.data.target != "truth":
            raise ValueError("data.drawn_points come from the ground truth, so they need data.target=truth")
        return self

    @property
    def has_own_losses(self) -> bool:
        return method_class(self.method.name).losses is not Method.losses

    @property
    def supervision(self) -> str:
        """What it learns depth from, in words."""
        points = "hidden points" if self.data.hidden_share else "input points"
        points = "merged sweeps" if self.data.merges else points
        target = {"points": [points], "truth": ["ground truth"], "none": []}[self.data.target]
        further = {
            "photometric": self.loss.photometric_weight or "next" in self.loss.views,
            "stereo": "stereo" in self.loss.views,
            "simulated depth": self.method.first_stage,
            "own losses": self.has_own_losses,
        }
        return " + ".join(target + [name for name in further if further[name]]) if self.trains else "none"

    @property
    def training_image(self) -> ImageKind | None:
        in_colour = self.loss.photometric_weight or self.loss.views or self.loss.edge_smoothness_weight
        return "rgb" if in_colour else self.method.training_image

    @property
    def training_frames(self) -> tuple[OtherKind, ...]:
        return tuple(dict.fromkeys([*self.method.training_frames, *self.loss.views]))

    @property
    def others_are_posed(self) -> bool:
        """Whether those frames come with the camera's motion to them."""
        for_losses = self.loss.views and not self.loss.learns_poses
        return bool(for_losses or (self.method.needs_poses and self.method.training_frames))

    @property
    def needs_poses(self) -> bool:
        return self.needs_motion or self.others_are_posed

    @property
    def needs_motion(self) -> bool:
        """Whether it needs poses between frames of different moments."""
        in_time = self.others_are_posed and {"previous", "next"} & {*self.training_frames}
        return bool(self.loss.photometric_weight or self.data.merges or in_time)

    @property
    def trains_with_intrinsics(self) -> bool:
        return self.method.trains_with_intrinsics or bool(self.loss.views)

    @property
    def trains(self) -> bool:
        """Whether the model that it scores is a trained one."""
        return self.method.learned and self.budget.steps > 0

    @property
    def borrows_model(self) -> bool:
        """Whether it only scores, in its own way, the model that `self.training()` trains."""
        return self.trains and self.evaluation != self.method.Evaluation()

    @property
    def trains_here(self) -> bool:
        return self.trains and not self.borrows_model

    @property
    def scored_method(self) -> MethodConfig:
        return self.method.scored_with(self.evaluation)

    @property
    def images(self) -> tuple[ImageKind | None, ImageKind | None]:
        """The images that it reads in training and in scoring."""
        training = "rgb" if self.needs_poses else self.training_image
        return training if self.trains_here else None, self.scored_method.inference_image

    def training(self) -> Self:
        return self.model_copy(update={"evaluation": self.method.Evaluation()})

    def with_budget(self, name: str) -> Self:
        if name not in BUDGETS:
            raise unknown("budget", name, BUDGETS)
        return self.model_copy(update={"budget": BUDGETS[name]})

    def untrained(self) -> RunConfig:
        """The same method and first weights, scored on the same frames."""
        budget = Budget(steps=0, validation_frames=self.budget.validation_frames)
        return RunConfig(
            method=self.method.untrained(),
            evaluation=self.evaluation,
            budget=budget,
            init=self.init,
            seed=self.seed,
        )

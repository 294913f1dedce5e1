"""What a bundle says of itself, in the keys of MONAI's bundle specification and a few of our own."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictFloat, StrictInt

from amdnode.domain.arrays import INPUT_MEAN, INPUT_SCALE

SCHEMA = "https://github.com/Project-MONAI/MONAI-extra-test-data/releases/download/0.8.1/meta_schema_20240725.json"
CLASSIFIER, UNET = "amdnode.nets.architectures.Classifier", "amdnode.nets.architectures.ResNetUnet"
_Word = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_-]*$")]


class NetworkDef(BaseModel):
    """A class and its arguments. MONAI's parser would run an expression, so only plain values and our classes pass."""

    model_config = ConfigDict(frozen=True, extra="allow", serialize_by_alias=True)
    __pydantic_extra__: dict[_Word, StrictBool | StrictInt | StrictFloat | _Word | list[StrictInt]] = Field(init=False)

    target: Annotated[str, Field(alias="_target_", pattern=r"^amdnode\.nets\.architectures\.[A-Z]\w+$")]

    @classmethod
    def of(cls, target: str, **arguments: object) -> Self:
        return cls.model_validate({"_target_": target, **arguments})

    def with_channels(self, inputs: int, outputs: int) -> Self:
        return self.model_validate(self.model_dump() | {"in_channels": inputs, "out_channels": outputs})


class InferenceConfig(BaseModel, frozen=True):
    network_def: NetworkDef


class TensorFormat(BaseModel, frozen=True):
    type: str
    format: str
    modality: str
    num_channels: int
    spatial_shape: tuple[int, ...]
    dtype: str = "float32"
    value_range: tuple[float, ...] = ()
    is_patch_data: bool = False
    channel_def: dict[int, str]


class DataFormat(BaseModel, frozen=True):
    inputs: dict[Literal["image"], TensorFormat] = Field(min_length=1)
    outputs: dict[Literal["pred"], TensorFormat] = Field(min_length=1)

    @classmethod
    def of(cls, input_shape: Sequence[int], outputs: Sequence[str], *, maps: bool) -> Self:
        colours, rows, columns = input_shape
        modality = "OP" if colours == 3 else "OPT"
        image = TensorFormat(
            type="image",
            format="magnitude",
            modality=modality,
            num_channels=colours,
            spatial_shape=(rows, columns),
            value_range=(-INPUT_MEAN / INPUT_SCALE, (255 - INPUT_MEAN) / INPUT_SCALE),
            channel_def=dict(enumerate(("red", "green", "blue") if colours == 3 else ("grey",))),
        )
        logits = TensorFormat(
            type="image" if maps else "tuples",
            format="segmentation" if maps else "classes",
            modality=modality,
            num_channels=len(outputs),
            spatial_shape=(rows // 2, columns // 2) if maps else (),
            channel_def=dict(enumerate(outputs)),
        )
        return cls(inputs={"image": image}, outputs={"pred": logits})


class Calibration(BaseModel, frozen=True):
    """A classifier output's logit becomes a probability; between the two thresholds, the model does not commit."""

    slope: float
    offset: float
    absent_below: float
    present_from: float
    lesion_weights: dict[str, float] = {}  # what each kind of outlined lesion adds to the log odds

    def log_odds(self, logit: float, load: Mapping[str, float]) -> float:
        return self.slope * logit + self.offset + sum(load[name] * w for name, w in self.lesion_weights.items())


class OperatingPoint(BaseModel, frozen=True):
    absent_below: dict[str, float]  # by output, where it differs from the calibration's
    validation: dict[str, float]


class AddedLesion(BaseModel, frozen=True):
    label: str
    least_share: float  # of the square around the field: an outline far smaller than any that was taught is noise


class Metadata(BaseModel):
    model_config = ConfigDict(frozen=True, serialize_by_alias=True)

    schema_url: Annotated[str, Field(alias="schema")] = SCHEMA
    name: str
    version: str
    task: str = ""
    description: str = ""
    authors: str = "amdnode"
    copyright: str = "For research and evaluation: the terms of the training data apply"
    monai_version: str = ""
    pytorch_version: str = ""
    numpy_version: str = ""
    required_packages_version: dict[str, str] = {}
    network_data_format: DataFormat
    background_kept: float = 0  # see fundus.field.enhance
    site_lesions: dict[str, AddedLesion] = {}  # by output
    # If given, the logits are averaged with the mirror image's; -1 marks an output that mirroring reverses.
    mirror_signs: tuple[int, ...] = ()
    calibration: dict[str, Calibration]
    operating_points: dict[str, OperatingPoint] = {}
    sha256: dict[str, str]
    recipe: dict[str, Any]
    validation: dict[str, dict[str, float]]

    @property
    def input_shape(self) -> tuple[int, int, int]:
        image = self.network_data_format.inputs["image"]
        rows, columns = image.spatial_shape
        return image.num_channels, rows, columns

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(name for _, name in sorted(self.network_data_format.outputs["pred"].channel_def.items()))

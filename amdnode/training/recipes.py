"""Every model's training task, by name."""

from amdnode.training.fundus_landmarks import FundusLandmarks
from amdnode.training.fundus_quality import FundusQuality
from amdnode.training.fundus_segment import FundusSegment
from amdnode.training.fundus_site import FundusSite
from amdnode.training.fundus_stage import FundusStage
from amdnode.training.oct_segment import OctSegment
from amdnode.training.oct_stage import OctStage
from amdnode.training.task import Task

_ALL: tuple[type[Task], ...] = (
    FundusLandmarks,
    FundusQuality,
    FundusSegment,
    FundusSite,
    FundusStage,
    OctSegment,
    OctStage,
)
TASKS = {task.name: task for task in _ALL}

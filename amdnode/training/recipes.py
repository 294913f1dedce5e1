"""Every model's training task, by name."""

from amdnode.training.fundus.landmarks import FundusLandmarks
from amdnode.training.fundus.quality import FundusQuality
from amdnode.training.fundus.segment import FundusSegment
from amdnode.training.fundus.site import FundusSite
from amdnode.training.fundus.stage import FundusStage
from amdnode.training.oct.segment import OctSegment
from amdnode.training.oct.stage import OctStage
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

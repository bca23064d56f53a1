from .alignment import Alignment as Alignment
from .base import Collector as Collector
from .base import Metric as Metric
from .classification import Classification as Classification
from .error_rate import ErrorRate as ErrorRate
from .mean import Mean as Mean
from .verification import Verification as Verification
from .verification import score_trials as score_trials

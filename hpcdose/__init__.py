from .kernels.codes import Reason, Source
from .models.calibrated import *
from .models.finite import *
from .models.linear import *
from .models.smooth import *
from .values.assumptions import *
from .values.noise import *
from .values.doses import *
from .values.errors import *
from .policy.config import *
from .policy.state import *
from .policy.calls import *
from .policy.batch import *
from .policy.files import *
from .studies.simulate import *
from .studies.scenarios import *
from .studies.designs import *
from .studies.noise_laws import *

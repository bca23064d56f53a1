from .export import export_model as export_model
from .loading import load_model as load_model
from .model import Model as Model
from .recognizer import Recognizer as Recognizer
from .transcript import Transcript as Transcript
from .transcript import Word as Word

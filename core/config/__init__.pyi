from .command_line import read_command_line as read_command_line
from .recipe import Recipe as Recipe
from .recipe import load_recipe as load_recipe
from .run_options import parse_options as parse_options

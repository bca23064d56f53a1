"""Loggers pass a run's records on to other tools. List them under `loggers` in the YAML."""

from motet.core.loggers.base import LoggedRun, Logger
from motet.core.loggers.mlflow import MlflowLogger
from motet.core.loggers.tensorboard import TensorBoardLogger
from motet.core.loggers.wandb import WandbLogger

__all__ = ["LoggedRun", "Logger", "MlflowLogger", "TensorBoardLogger", "WandbLogger"]

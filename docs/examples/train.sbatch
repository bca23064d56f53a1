#!/bin/bash
# sbatch train.sbatch train.py train.yaml [--KEY VALUE ...]
#
# One task for each GPU. Add your site's lines, such as --partition and --gpus-per-node=4.
# Avoid --gpus-per-task: it hides the neighbouring GPUs, which can break NCCL.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
# Two minutes before the time limit, the ranks are told to save and exit with 75.
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# Where KillOnBadExit is set, the first exit with 75 would get the other ranks killed.
srun --kill-on-bad-exit=0 --cpus-per-task="$SLURM_CPUS_PER_TASK" python "$@"
status=$?

# scancel ends this script before it gets here, so a cancelled job stays cancelled.
if [ "$status" -eq 75 ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"

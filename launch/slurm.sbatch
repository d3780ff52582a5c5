#!/bin/bash
# Trains across as many time limits as it takes. Submit from an environment that has dsvideo:
#
#   sbatch --nodes=2 --ntasks-per-node=4 --gpus-per-node=4 launch/slurm.sbatch pretrain --data_path ...
#   sbatch launch/slurm.sbatch my_script.py ARGUMENTS
#
#SBATCH --job-name=dsvideo
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem-per-cpu=4G
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

warned='' cancelled=''
trap 'warned=1' USR1
trap 'cancelled=1' TERM  # The ranks get it too, and save.

if (($# == 0)); then
    echo "error: Give a dsvideo command or a Python script: sbatch launch/slurm.sbatch pretrain --data_path ..." >&2
    exit 2
fi
if ((${SLURM_GPUS_ON_NODE:-0} && SLURM_GPUS_ON_NODE != SLURM_NTASKS_PER_NODE)); then
    echo "warning: --ntasks-per-node is $SLURM_NTASKS_PER_NODE. Make it $SLURM_GPUS_ON_NODE, one for each GPU." >&2
fi

# In a job array, one element's SLURM_JOB_ID is also the array's, and stands for every element.
job=$SLURM_JOB_ID
if [[ $SLURM_ARRAY_JOB_ID ]]; then
    job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
fi

program=dsvideo
if [[ $1 == *.py ]]; then
    program=python3
fi

# NCCL needs each rank to see all GPUs of its host. Some versions of srun do not inherit --cpus-per-task.
# A rank ignores the warning until it is able to save.
srun --kill-on-bad-exit=1 --gpu-bind=none --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    bash -c 'trap "" USR1; exec "$0" "$@"' "$program" "$@" &
step=$!

while kill -0 "$step" 2>/dev/null; do
    if [[ $warned && ! $cancelled ]]; then
        scancel --quiet --signal=USR1 "$job"  # This repeats, for ranks that are still starting.
    fi
    sleep 5 &
    wait $!  # Unlike sleep itself, this returns when a signal comes.
done
wait "$step"
status=$?

if [[ $warned && ! $cancelled && $status == 0 && $1 =~ ^(pretrain|finetune|.*\.py)$ ]]; then
    echo "Requeueing job $job."
    scontrol requeue "$job" || exit
fi
exit "$status"

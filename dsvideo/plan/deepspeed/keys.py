"""Which of DeepSpeed's keys a file may hold, by the dotted name of their section.

DeepSpeed passes over many keys that it does not know, so a misspelt one would silently do nothing.
"""

import sys
from typing import Any

_OFFLOAD = "device pin_memory nvme_path buffer_count buffer_size max_in_cpu fast_init"

# These may have any value.
KEYS = {
    "": "train_batch_size train_micro_batch_size_per_gpu gradient_accumulation_steps gradient_clipping optimizer "
    "scheduler bf16 fp16 data_types communication_data_type zero_optimization steps_per_print "
    "wall_clock_breakdown memory_breakdown dump_state zero_allow_untested_optimizer zero_force_ds_cpu_optimizer "
    "prescale_gradients activation_checkpointing tensorboard wandb csv_monitor comet comms_logger flops_profiler "
    "amp torch_autocast aio timers",
    "bf16": "enabled check_grad_overflow",
    "fp16": "enabled auto_cast loss_scale initial_scale_power loss_scale_window hysteresis consecutive_hysteresis "
    "min_loss_scale",
    "data_types": "grad_accum_dtype",
    "timers": "throughput",
    "timers.throughput": "enabled synchronized",
    "zero_optimization": "stage offload_optimizer offload_param cpu_offload contiguous_gradients overlap_comm "
    "reduce_scatter reduce_bucket_size allgather_partitions allgather_bucket_size round_robin_gradients "
    "sub_group_size stage3_prefetch_bucket_size stage3_max_live_parameters stage3_max_reuse_distance "
    "stage3_param_persistence_threshold stage3_gather_16bit_weights_on_model_save "
    "stage3_gather_fp16_weights_on_model_save memory_efficient_linear use_multi_rank_bucket_allreduce "
    "ignore_unused_parameters",
    "zero_optimization.offload_optimizer": _OFFLOAD,
    "zero_optimization.offload_param": _OFFLOAD,
}

# These may only have DeepSpeed's default. Another value would change the update or the memory plan.
DEFAULTS: dict[str, dict[str, Any]] = {
    "": {
        "checkpoint": {"tag_validation": "Warn", "load_universal": False, "use_node_local_storage": False},
        "compile": {"deepcompile": False},
        "dataloader_drop_last": False,
        "disable_allgather": False,
        "disable_python_gc": False,
        "gradient_allreduce_op": "mean",
        "gradient_predivide_factor": 1.0,
        "log_level": None,
        "managed_gradient_accumulation": True,
        "seq_parallel_communication_data_type": "fp32",
        "sequence_parallel_size": 1,
        "sparse_gradients": False,
        "tensor_parallel": {"autotp_size": 0},
        "use_data_before_expert_parallelism": False,
    },
    "bf16": {"immediate_grad_update": False, "bf16_master_weights_and_grads": False, "bf16_optimizer_states": False},
    "fp16": {"fp16_master_weights_and_grads": False},
    "data_types": {"param_dtype": None, "buffer_dtype": None, "keep_in_fp32_modules": "auto"},
    "zero_optimization": {
        "compute_grad_norm": True,
        "cpu_offload_param": None,
        "cpu_offload_use_pin_memory": None,
        "elastic_checkpoint": False,
        "enable_sanity_checks": False,
        "legacy_stage1": False,
        "load_from_fp32_weights": True,
        "log_trace_cache_warnings": False,
        "override_module_apply": True,
        "parameter_alignment": False,
        "pipeline_loading_checkpoint": False,
        "reflow": None,
        "retain_gpu_grad_partition_until_step": False,
        "save_muon_momentum_buffer_in_memory": False,
        "stage3_allgather_sequential": False,
        "stage3_model_persistence_threshold": sys.maxsize,
        "stage3_module_granularity_threshold": 0,
        "stage3_use_all_reduce_for_fetch_params": False,
        "zenflow": None,
        "zero_hpz_partition_size": 1,
        "zero_quantized_gradients": False,
        "zero_quantized_nontrainable_weights": False,
        "zero_quantized_weights": False,
    },
    "zero_optimization.offload_optimizer": {
        "cpuadam_cores_perc": 0.8,
        "pipeline_read": False,
        "pipeline_write": False,
        "ratio": 1.0,
        "super_offload": False,
    },
}

# These sections may hold anything as long as "enabled" is false.
FEATURES = ("autotuning", "curriculum_learning", "data_efficiency", "elasticity", "hybrid_engine")


def usual_name(section: str, key: str) -> str:
    """DeepSpeed also takes bfloat16 for bf16, and its stage3_ keys without that prefix."""
    if (section, key) == ("", "bfloat16"):
        return "bf16"
    prefixed = f"stage3_{key}"
    if prefixed in KEYS[section].split() or prefixed in DEFAULTS.get(section, {}):
        return prefixed
    return key


def changes_nothing(section: str, key: str, value: Any) -> bool:
    """Whether a key that dsvideo has no use for is as good as absent."""
    if not section and key in FEATURES:
        return not value or (isinstance(value, dict) and not value.get("enabled"))
    defaults = DEFAULTS.get(section, {})
    return key in defaults and _is_default(value, defaults[key])


def _is_default(value: Any, default: Any) -> bool:
    if isinstance(default, dict) and isinstance(value, dict):
        return all(key in default and _is_default(value[key], default[key]) for key in value)
    if isinstance(default, str) and isinstance(value, str):
        return value.lower() == default.lower()
    return value in (default, None, "auto") or (default is None and value is False)

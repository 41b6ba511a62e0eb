"""What LightGBM's, CatBoost's and scikit-learn's names are here, for error messages.

Each table has a line for the names that share a meaning. None of them is accepted in place of ours:
many differ a little, and a model that silently differs is worse than an error.
"""

from __future__ import annotations

import numbers
from typing import Any, NamedTuple


class Advice(NamedTuple):
    """Our name for the same thing, or None if there is none, and how the two differ."""

    name: str | None
    note: str = ""

    def __str__(self) -> str:
        first = "There is no equivalent." if self.name is None else f"Did you mean {self.name!r}?"
        return f"{first} {self.note}".rstrip()


def _table(*lines: tuple[str, str | None, str]) -> dict[str, Advice]:
    return {name: Advice(ours, note) for names, ours, note in lines for name in names.split()}


_LEAVE_OUT = "Leave it out."
_ROUNDS = """iterations max_iter n_iter nrounds num_iteration num_iterations num_rounds num_tree
    num_trees"""
_PATIENCE = "early_stopping_round n_iter_no_change od_wait"
_NO_LEAF_LIMIT = "For leaf-wise growth, also set grow_policy='lossguide' and max_depth=0."
_GOSS = "Set it to 'gradient_based', the relative of GOSS, and subsample to the share of rows kept."
_FOREST = (
    "For a random forest, train one round of that many trees, with eta=1 and subsample below 1."
)
_BY_CLASS = "For two classes outside the classifiers, use scale_pos_weight; for more, row weights."

PARAMETERS = _table(
    # The task
    ("app application loss loss_function objective_type", "objective", ""),
    ("metric metrics metric_types scoring custom_loss custom_metric", "eval_metric", ""),
    ("num_classes classes_count", "num_class", ""),
    ("quantile", "quantile_alpha", "It goes with objective='reg:quantileerror'."),
    ("poisson_max_delta_step max_leaf_output max_tree_output", "max_delta_step", ""),
    ("init", "base_score", "For another model's predictions, pass base_margin with the data."),
    (
        "is_unbalance unbalance unbalanced_sets",
        "scale_pos_weight",
        "Set it to negatives / positives, or give a classifier class_weight='balanced'.",
    ),
    (
        "class_weights auto_class_weights",
        "class_weight",
        f"The classifiers take it, as 'balanced' or a dict by label. {_BY_CLASS}",
    ),
    (
        "pos_bagging_fraction pos_bagging pos_sub_row pos_subsample neg_bagging_fraction "
        "neg_bagging neg_sub_row neg_subsample",
        None,
        "subsample treats the classes alike, and scale_pos_weight changes their balance.",
    ),
    ("sigmoid fair_c reg_sqrt", None, "Write the loss that you want with @gb.loss."),
    # Boosters and rounds
    ("boost boosting boosting_type", "booster", "LightGBM's 'gbdt' is 'gbtree' here."),
    ("shrinkage_rate", "learning_rate", ""),
    (_ROUNDS, "num_boost_round", "It is an argument of train() and cv()."),
    (_PATIENCE, "early_stopping_rounds", "It is an argument of train() and cv()."),
    (
        "early_stopping od_type od_pval use_best_model",
        "early_stopping_rounds",
        "It is a number of rounds, and predictions then use the best one. The estimators need "
        "validation_fraction or an eval_set with it.",
    ),
    ("eval_fraction", "validation_fraction", "It is an argument of the estimators."),
    ("tol early_stopping_min_delta", "min_delta", "It is an argument of callback.EarlyStopping."),
    (
        "first_metric_only",
        "metric_name",
        "It is an argument of callback.EarlyStopping, which otherwise watches the last metric.",
    ),
    (
        "warm_start init_model input_model model_in model_input keep_training_booster",
        "xgb_model",
        "Pass the earlier model to train() or fit() under that name.",
    ),
    (
        "snapshot_freq save_period save_snapshot snapshot_file snapshot_interval",
        "callbacks",
        "Pass [gb.callback.TrainingCheckPoint(folder, interval=rounds)].",
    ),
    ("refit_decay_rate", "decay_rate", "It is an argument of refit()."),
    ("drop_rate", "rate_drop", ""),
    ("uniform_drop", "sample_type", "It is 'uniform' or 'weighted'."),
    ("max_drop xgboost_dart_mode", None, "Dropout follows XGBoost: see rate_drop and skip_drop."),
    ("estimator base_estimator", None, "The learners are gpuboost's own trees: set max_depth."),
    ("algorithm", None, "booster='adaboost' is always SAMME."),
    # Trees
    ("depth", "max_depth", ""),
    ("num_leaves num_leaf max_leaf max_leaf_nodes", "max_leaves", _NO_LEAF_LIMIT),
    ("lambda_l1 l1_regularization", "reg_alpha", ""),
    ("lambda_l2 l2_regularization l2_leaf_reg", "reg_lambda", ""),
    ("min_gain_to_split min_split_gain", "gamma", ""),
    (
        "min_impurity_decrease ccp_alpha",
        "gamma",
        "It is the least gain of a split, summed over its rows and not divided by their number.",
    ),
    (
        "min_sum_hessian_in_leaf min_sum_hessian_per_leaf min_sum_hessian min_hessian",
        "min_child_weight",
        "",
    ),
    (
        "min_data_in_leaf min_data_per_leaf min_data min_child_samples min_samples_leaf",
        "min_child_weight",
        "Yours counts rows, and this sums their hessians: 1 a row for squared error, and at most "
        "0.25 a row for the logistic loss.",
    ),
    (
        "min_samples_split min_weight_fraction_leaf",
        None,
        "The nearest is min_child_weight, the least sum of hessians in each child.",
    ),
    ("criterion score_function", None, "Splits go by Newton gain, or squared error under 'gbdt'."),
    ("max_bins border_count", "max_bin", "One of the bins holds missing values."),
    ("max_bin_by_feature per_float_feature_quantization", None, "max_bin is for every feature."),
    (
        "min_data_in_bin bin_construct_sample_cnt subsample_for_bin feature_border_type",
        None,
        "Cuts are exact quantiles of all the rows, and max_bin sets their number.",
    ),
    ("mc monotone_constraint monotonic_cst", "monotone_constraints", ""),
    ("interaction_cst", "interaction_constraints", "It is a list of lists of features."),
    (
        "linear_tree linear_trees linear_lambda",
        None,
        "Leaves are constants. booster='gblinear' is one linear model, with no trees.",
    ),
    (
        "path_smooth leaf_estimation_iterations leaf_estimation_method "
        "leaf_estimation_backtracking model_shrink_rate model_shrink_mode",
        None,
        "reg_lambda and max_delta_step restrain the leaves.",
    ),
    (
        "extra_trees extra_tree random_strength",
        "random_thresholds",
        "It is how many thresholds a node tries in each feature: the fewer, the more random.",
    ),
    (
        "langevin posterior_sampling diffusion_temperature",
        None,
        "For more randomness, lower subsample or colsample_bynode.",
    ),
    # Sampling
    ("bagging_fraction bagging sub_row", "subsample", ""),
    ("bagging_freq subsample_freq sampling_frequency", None, "subsample draws for every tree."),
    ("bagging_temperature bagging_by_query sampling_unit", None, "subsample keeps or drops rows."),
    (
        "bootstrap_type data_sample_strategy",
        "sampling_method",
        "'uniform' is bagging or Bernoulli, and 'gradient_based' is the relative of GOSS and MVS. "
        "Both need subsample below 1.",
    ),
    ("bootstrap max_samples", "subsample", "Rows are drawn without replacement."),
    ("top_rate other_rate mvs_reg", "sampling_method", _GOSS),
    ("feature_fraction sub_feature", "colsample_bytree", ""),
    ("feature_fraction_bynode sub_feature_bynode", "colsample_bynode", ""),
    ("max_features", "colsample_bynode", "It is a share of the features, never a count or 'sqrt'."),
    ("rsm", "colsample_bylevel", ""),
    ("random_seed", "seed", ""),
    (
        "bagging_seed bagging_fraction_seed feature_fraction_seed drop_seed data_seed "
        "data_random_seed extra_seed objective_seed",
        "seed",
        "One seed drives all sampling.",
    ),
    # Categories and missing values
    (
        "categorical_feature categorical_column cat_feature cat_features cat_column",
        "categorical_features",
        "It is an argument of DMatrix() and of the estimators.",
    ),
    ("min_data_per_group", "min_cat_rows", "It counts the rows of a level in the whole table."),
    ("one_hot_max_size", "max_cat_to_onehot", "Add 1: it applies to fewer levels than its value."),
    ("cat_l2", None, "cat_smooth and cat_penalty restrain categorical splits."),
    (
        "simple_ctr combinations_ctr per_feature_ctr max_ctr_complexity ctr_leaf_count_limit "
        "ctr_target_border_count counter_calc_method has_time model_size_reg",
        None,
        "Categories are split into sets, with no target statistics; cat_smooth shrinks rare ones.",
    ),
    ("zero_as_missing", "missing", "Pass missing=0 to DMatrix() or to the estimator."),
    ("use_missing nan_mode", None, "Each split learns where missing values go."),
    (
        "ignore_column ignore_feature ignored_features blacklist",
        None,
        "Drop those columns from the data.",
    ),
    # Ranking
    ("lambdarank_truncation_level", "lambdarank_num_pair_per_sample", ""),
    ("lambdarank_norm", "lambdarank_normalization", ""),
    ("lambdarank_position_bias_regularization", "lambdarank_bias_norm", "See lambdarank_unbiased."),
    ("label_gain", None, "A gain is 2^label - 1, or the label itself with ndcg_exp_gain=False."),
    (
        "eval_at ndcg_at ndcg_eval_at map_at map_eval_at",
        "eval_metric",
        "Put each position in a metric's name, as in ['ndcg@5', 'ndcg@10'].",
    ),
    # Machines and logs
    ("num_threads num_thread nthreads thread_count", "nthread", ""),
    ("device_type task_type", "device", "It is 'auto', 'cpu' or 'cuda'."),
    ("gpu_device_id gpu_device_id_list devices", "device", "Name one card, as in 'cuda:1'."),
    (
        "num_gpu num_machine num_machines machines nodes workers machine_list machine_list_file "
        "machine_list_filename mlist local_listen_port local_port port time_out pre_partition "
        "is_pre_partition tree tree_learner tree_learner_type tree_type topk",
        None,
        "gpuboost.dask trains on several cards or machines.",
    ),
    ("verbose logging_level", "verbosity", "It is from 0, which is quiet, to 3."),
    (
        "metric_freq output_freq metric_period",
        "verbose_eval",
        "It is an argument of train() and cv(); fit() calls it verbose.",
    ),
    (
        "is_provide_training_metric is_training_metric train_metric training_metric",
        "evals",
        "Pass the training set in train()'s evals, or in fit()'s eval_set.",
    ),
    ("deterministic gpu_use_dp", None, "Sums are always exact, and a fit repeats bit for bit."),
    (
        """allow_writing_files train_dir used_ram_limit gpu_ram_part gpu_platform_id force_col_wise
        force_row_wise histogram_pool_size hist_pool_size enable_bundle is_enable_bundle bundle
        is_enable_sparse enable_sparse is_sparse sparse feature_pre_filter use_quantized_grad
        num_grad_quant_bins quant_train_renew_leaf stochastic_rounding monotone_constraints_method
        monotone_constraining_method mc_method monotone_penalty monotone_splits_penalty mc_penalty
        ms_penalty feature_contri feature_contrib feature_penalty fc fp cegb_tradeoff
        cegb_penalty_split cegb_penalty_feature_lazy cegb_penalty_feature_coupled
        forcedsplits_filename forced_splits forced_splits_file forced_splits_filename fs
        forcedbins_filename auc_mu_weights multi_error_top_k pred_early_stop pred_early_stop_freq
        pred_early_stop_margin predict_disable_shape_check saved_feature_importance_type
        best_model_min_trees text_features embedding_features text_processing tokenizers
        dictionaries feature_calcers input_borders output_borders target_border class_names
        fold_permutation_block fold_len_multiplier approx_on_full_history allow_const_label
        pinned_memory_size gpu_cat_features_storage data_partition final_ctr_computation_mode
        ctr_description ctr_history_unit store_all_simple_ctr penalties_coefficient
        first_feature_use_penalties per_object_feature_penalties fixed_binary_splits
        sparse_features_conflict_fraction random_score_type""",
        None,
        _LEAVE_OUT,
    ),
    # LightGBM's own command line
    (
        """config config_file task data train train_data train_data_file data_filename valid test
        test_data test_data_file valid_data valid_data_file valid_filenames header has_header label
        label_column weight weight_column group group_column group_id query query_column query_id
        output_model model_out model_output output_result name_pred pred_name predict_name
        predict_result prediction_name prediction_result save_binary is_save_binary
        is_save_binary_file two_round two_round_loading use_two_round_loading precise_float_parser
        parser_config_file convert_model convert_model_file convert_model_language raw_score
        predict_raw_score predict_rawscore is_predict_raw_score leaf_index predict_leaf_index
        is_predict_leaf_index contrib predict_contrib is_predict_contrib num_iteration_predict
        start_iteration_predict""",
        None,
        "Data, files and kinds of prediction are arguments of DMatrix(), fit() and predict(), or "
        "flags of the gpuboost command.",
    ),
)

# Where the estimators' word is not train()'s.
ESTIMATOR_ARGUMENTS = _table(
    (f"{_ROUNDS} num_round num_boost_round", "n_estimators", ""),
    (_PATIENCE, "early_stopping_rounds", "It needs validation_fraction or an eval_set."),
    ("eval_set evals", "eval_set", "Pass it to fit()."),
)

FIT_ARGUMENTS = _table(
    (
        "categorical_feature categorical_features cat_features",
        "categorical_features",
        "Pass it to the constructor.",
    ),
    ("eval_metric", "eval_metric", "Pass it to the constructor."),
    ("callbacks monitor", "callbacks", "Pass gpuboost's own to the constructor."),
    (
        "early_stopping_rounds use_best_model",
        "early_stopping_rounds",
        "Pass it to the constructor.",
    ),
    ("init_score baseline", "base_margin", ""),
    ("eval_init_score", "base_margin_eval_set", ""),
    ("eval_sample_weight sample_weight_val", "sample_weight_eval_set", ""),
    ("eval_class_weight", "sample_weight_eval_set", "It holds a weight for each row."),
    ("X_val y_val eval_X eval_y", "eval_set", "It is a list of pairs: [(X_valid, y_valid)]."),
    ("init_model", "xgb_model", ""),
    ("group_id", "qid", "GPUBoostRanker takes it."),
    ("group_weight", "sample_weight", "A ranker's holds a weight for each query."),
    ("verbose_eval silent logging_level metric_period", "verbose", "It is a flag or a period."),
    ("eval_at", "eval_metric", "Pass the constructor names such as 'ndcg@5'."),
    ("eval_names", None, "The sets are called validation_0, validation_1 and so on."),
    ("feature_name", None, "Pass a data frame, whose columns name the features."),
    ("plot", None, "gb.plot_learning_curves draws the scores after the fit."),
)

_CLASSES = "For more than two classes it is 'multi:softprob', with num_class."
_OWN_LOSS = "Write it with @gb.loss."

# Objectives and metrics are in lower case here, and matched in any case.
OBJECTIVES = _table(
    (
        "regression regression_l2 l2 l2_root ls mse rmse squared_error least_squares "
        "mean_squared_error root_mean_squared_error multirmse",
        "reg:squarederror",
        "",
    ),
    (
        "regression_l1 l1 lad mae absolute_error least_absolute_deviation mean_absolute_error",
        "reg:absoluteerror",
        "",
    ),
    ("huber", "reg:huber", "Set huber_slope, or huber_alpha for scikit-learn's alpha."),
    ("fair logcosh", None, "The nearest is 'reg:pseudohubererror'."),
    ("quantile multiquantile", "reg:quantileerror", "The level is quantile_alpha, not alpha."),
    ("expectile", "reg:expectileerror", "The level is expectile_alpha."),
    ("poisson", "count:poisson", ""),
    ("gamma", "reg:gamma", ""),
    ("tweedie", "reg:tweedie", "The power is tweedie_variance_power."),
    (
        "mape mean_absolute_percentage_error",
        None,
        "Use 'reg:absoluteerror' with a weight of 1 / max(1, |y|) for each row.",
    ),
    ("binary logloss binary_logloss multilogloss", "binary:logistic", ""),
    ("log_loss deviance binary_crossentropy", "binary:logistic", _CLASSES),
    (
        "cross_entropy xentropy crossentropy multicrossentropy",
        "binary:logistic",
        "It takes labels from 0 to 1.",
    ),
    ("exponential", "binary:exponential", ""),
    (
        "multiclass softmax multi_logloss categorical_crossentropy",
        "multi:softprob",
        "Outside the classifiers it needs num_class.",
    ),
    (
        "multiclassova multiclass_ova ova ovr multiclassonevsall",
        None,
        "Use 'multi:softprob', or 'binary:logistic' with a column of 0 and 1 for each class.",
    ),
    ("lambdarank lambdamart", "rank:ndcg", ""),
    ("pairlogit pairlogitpairwise", "rank:pairwise", "The pairs come from the labels."),
    (
        "rank_xendcg xendcg xe_ndcg xe_ndcg_mart xendcg_mart yetirank yetirankpairwise queryrmse "
        "querysoftmax querycrossentropy stochasticrank stochasticfilter",
        None,
        "The nearest is 'rank:ndcg'.",
    ),
    ("cox", "survival:cox", ""),
    ("survivalaft", "survival:aft", ""),
    ("linear square", None, "There is no AdaBoost for regression; use 'reg:squarederror'."),
    (
        "cross_entropy_lambda xentlambda lq focal loglinquantile rmsewithuncertainty",
        None,
        _OWN_LOSS,
    ),
    ("custom none null na", None, "Leave it out, and pass your function to train() as obj=."),
)

_FUNCTION = "Pass a function: in an estimator's eval_metric, or as train()'s custom_metric."

METRICS = _table(
    ("l2_root root_mean_squared_error multirmse", "rmse", ""),
    ("l2 mse mean_squared_error regression regression_l2", "rmse", "It is the square root."),
    ("l1 mean_absolute_error regression_l1", "mae", ""),
    ("mean_absolute_percentage_error", "mape", ""),
    ("root_mean_squared_log_error", "rmsle", ""),
    ("msle mean_squared_log_error", "rmsle", "It is the square root."),
    ("poisson mean_poisson_deviance", "poisson-nloglik", "It ranks models alike."),
    ("gamma", "gamma-nloglik", ""),
    ("gamma_deviance mean_gamma_deviance", "gamma-deviance", ""),
    ("tweedie mean_tweedie_deviance", "tweedie-nloglik", "It ranks models alike."),
    ("mean_pinball_loss multiquantile", "quantile", ""),
    ("binary binary_logloss cross_entropy xentropy crossentropy multilogloss", "logloss", ""),
    ("log_loss", "logloss", "For more than two classes it is 'mlogloss'."),
    ("multi_logloss multiclass softmax multiclassova multiclass_ova ova ovr", "mlogloss", ""),
    ("binary_error", "error", ""),
    ("multi_error", "merror", ""),
    (
        "zero_one_loss zerooneloss hamming_loss hammingloss",
        "error",
        "For more than two classes it is 'merror'.",
    ),
    ("accuracy", "error", "It is 1 - accuracy. For more than two classes it is 'merror'."),
    ("roc_auc roc_auc_ovr_weighted queryauc", "auc", ""),
    ("roc_auc_ovr", "auc", "It weights each class by its share of the rows."),
    ("auc_mu roc_auc_ovo roc_auc_ovo_weighted", None, "'auc' sets each class against the rest."),
    ("average_precision prauc pr_auc", "aucpr", "It interpolates between the curve's points."),
    ("ndcg_score lambdarank rank_xendcg xendcg xe_ndcg xe_ndcg_mart xendcg_mart", "ndcg", ""),
    ("mean_average_precision", "map", ""),
    ("totalf1", "f1_weighted", ""),
    ("precisionat", "pre", "Put the position in the name, as in 'pre@5'."),
    ("brier brierscore", "rmse", "It is the square root, for two classes."),
    ("r2 explained_variance", None, f"'rmse' ranks models as R² does. {_FUNCTION}"),
    ("cox", "cox-nloglik", ""),
    ("survivalaft", "aft-nloglik", ""),
    ("none null na custom", None, "To score nothing else, set disable_default_eval_metric=True."),
    (
        """recallat jaccard balanced_accuracy balancedaccuracy balancederrorrate top_k_accuracy
        matthews_corrcoef mcc kappa wkappa hingeloss max_error
        median_absolute_error medianabsoluteerror smape fair kullback_leibler kldiv dcg mrr
        cross_entropy_lambda xentlambda normalizedgini d2_absolute_error d2_log_loss d2_brier
        hinge_loss err pfound filtereddcg averagegain multiclassonevsall""",
        None,
        _FUNCTION,
    ),
)

# Values that a parameter of the same meaning takes elsewhere, as lower-case text.
VALUES = {
    "booster": _table(
        ("goss", "sampling_method", _GOSS),
        ("rf random_forest", "num_parallel_tree", _FOREST),
        ("gbrt plain", "gbtree", ""),
        ("ordered", None, "CatBoost's ordered boosting is not offered; use 'gbtree'."),
    ),
    "sampling_method": _table(
        ("goss mvs", "gradient_based", "It needs subsample below 1."),
        ("bagging bernoulli", "uniform", ""),
    ),
    "grow_policy": _table(("symmetrictree", "symmetric", "")),
    "max_depth": _table(("-1", "max_depth=0", "Here 0 is no limit.")),
    "max_leaves": _table(("-1", "max_leaves=0", "Here 0 is no limit.")),
    "verbosity": _table(("-1", "verbosity=0", "Here 0 is quiet.")),
}


def parameter_advice(name: str, value: Any = None) -> Advice | None:
    """The advice for a parameter's name, which also translates its value where that is known."""
    advice = PARAMETERS.get(name)
    if advice is None or not isinstance(value, str):
        return advice
    if advice.name == "booster":
        found = value_advice("booster", value)
        return advice if found is None or found.name == "gbtree" else found
    look_up = {"objective": objective_advice, "eval_metric": metric_advice}.get(advice.name or "")
    found = None if look_up is None else look_up(value)
    if found is None:
        return advice
    renamed = "has no equivalent" if found.name is None else f"is then {found.name!r}"
    return Advice(advice.name, f"The value {renamed}. {found.note}".rstrip())


def value_advice(parameter: str, value: Any) -> Advice | None:
    is_known = isinstance(value, str) or (isinstance(value, numbers.Integral) and value == -1)
    return VALUES.get(parameter, {}).get(str(value).lower()) if is_known else None


def objective_advice(name: str) -> Advice | None:
    return OBJECTIVES.get(_bare(name))


def metric_advice(name: str) -> Advice | None:
    """scikit-learn's scorers and functions add neg_ and _score to a metric's name."""
    bare = _bare(name).removeprefix("neg_")
    return METRICS.get(bare) or METRICS.get(bare.removesuffix("_loss").removesuffix("_score"))


def _bare(name: str) -> str:
    """In lower case, and without CatBoost's settings, as in "Quantile:alpha=0.9"."""
    return (name.partition(":")[0] if "=" in name else name).lower()

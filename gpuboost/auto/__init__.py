"""The automatic fit: a good model from a raw table, with no parameters to choose.

| Module | Job |
| --- | --- |
| `fit` | The whole of it, from a DMatrix to a Booster and its account |
| `plans` | Which kinds of tree compete, on how many folds, by effort and size |
| `folds` | Which rows each fold's model learns from, and which it predicts |
| `bag` | One kind of tree's fold models, which grow side by side |
| `validation` | Scores of out-of-fold margins |
| `search` | The candidates' race, and the model that is made of them |
| `blend` | The candidates' weights |
| `evidence` | Whether their mean beats a constant by more than chance |
| `intervals` | Prediction intervals, from out-of-fold errors |
| `account` | What the user is told |
"""

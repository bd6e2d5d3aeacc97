"""From a table to the patients, predictors and outcome of a study."""

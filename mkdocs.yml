site_name: conjugo
site_description: Bayesian inference that does the algebra first.
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - Worked examples:
      - belief.md
      - ab-tests.md
      - rates.md
      - multilevel.md
      - checking-models.md
      - comparing-models.md
      - mixtures.md
      - time-series.md
      - differential-equations.md
      - maps-and-processes.md
  - Models:
      - models.md
      - formulas.md
      - smooths.md
      - incomplete-data.md
      - stan.md
      - data.md
      - distributions.md
      - priors.md
      - graphs.md
      - coming-from.md
  - Fitting:
      - plan.md
      - conjugacy.md
      - latent-gaussian.md
      - samplers.md
      - diagnostics.md
      - calibration.md
      - estimates.md
      - em.md
      - dask.md
  - Results:
      - prediction.md
      - effects.md
      - pictures.md
      - saving.md
      - command-line.md
  - Small tools:
      - hypotheses.md
      - james-stein.md
      - markov-chains.md
      - monte-carlo.md
  - Reference:
      - reference.md
      - limits.md
      - benchmarks.md
      - accuracy.md
      - architecture.md

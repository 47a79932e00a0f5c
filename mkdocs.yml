site_name: conjugo
site_description: Bayesian inference that does the algebra first.
use_directory_urls: false
theme:
  name: material
  font: false
  icon:
    logo: material/chart-bell-curve
  palette:
    primary: custom
    accent: custom
  features:
    - content.code.copy
    - navigation.footer
    - navigation.indexes
    - navigation.sections
    - navigation.tabs
    - search.highlight
extra:
  generator: false
extra_css:
  - stylesheets/manual.css
hooks:
  - scripts/manual/hooks.py
plugins:
  - search
markdown_extensions:
  - admonition
  - pymdownx.arithmatex:
      generic: true
      inline_syntax: [dollar]
      block_syntax: [dollar]
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Start:
      - index.md
      - coming-from.md
  - Guides:
      - Models:
          - models.md
          - data.md
          - distributions.md
          - priors.md
          - mixtures.md
          - time-series.md
          - maps-and-processes.md
          - differential-equations.md
          - graphs.md
      - Regression:
          - formulas.md
          - multilevel.md
          - smooths.md
          - incomplete-data.md
      - Other languages:
          - stan.md
      - Fitting:
          - plan.md
          - conjugacy.md
          - latent-gaussian.md
          - samplers.md
          - diagnostics.md
          - estimates.md
          - em.md
          - dask.md
      - Results:
          - prediction.md
          - effects.md
          - checking-models.md
          - comparing-models.md
          - calibration.md
          - pictures.md
          - saving.md
          - command-line.md
      - Tools that need no model:
          - belief.md
          - ab-tests.md
          - rates.md
          - hypotheses.md
          - james-stein.md
          - markov-chains.md
          - monte-carlo.md
  - Reference:
      - reference.md
      - Limits and measurements:
          - limits.md
          - benchmarks.md
          - accuracy.md
  - Contributing:
      - architecture.md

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
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options:
              warn_missing_types: false
              returns_multiple_items: false
              returns_named_value: false
            docstring_section_style: list
            extensions:
              - scripts/manual/signatures.py
            filters: ["!^_"]
            group_by_category: false
            heading_level: 3
            inherited_members: true
            line_length: 100
            members: false  # a page lists them, or says `members: null` for all that are public
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
markdown_extensions:
  - admonition
  - pymdownx.arithmatex:
      generic: true
      inline_syntax: [dollar]
      block_syntax: [dollar]
  - pymdownx.highlight:
      pygments_lang_class: true
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 4
validation:
  omitted_files: warn
  anchors: warn
nav:
  - Start:
      - index.md
      - installing.md
      - coming-from.md
  - Course:
      - course/index.md
      - course/bayes-rule.md
      - course/conjugate-updating.md
      - course/priors.md
      - course/prediction.md
      - course/model-choice.md
      - course/monte-carlo.md
      - course/gibbs.md
      - course/metropolis-hastings.md
      - course/hmc.md
      - course/em-and-probit.md
      - course/cancer-rates.md
      - course/five-levels.md
      - course/graphs.md
      - course/james-stein.md
  - Analyses:
      - analyses/index.md
      - analyses/radon.md
      - analyses/sleep.md
      - analyses/vaccine.md
      - analyses/leukaemia.md
      - analyses/coal.md
      - analyses/influenza.md
      - analyses/airline.md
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
          - families.md
          - multilevel.md
          - smooths.md
          - incomplete-data.md
      - Other languages:
          - stan.md
          - bugs.md
      - Fitting:
          - plan.md
          - explain.md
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
          - ab-tests.md
          - rates.md
          - hypotheses.md
          - james-stein.md
          - markov-chains.md
          - monte-carlo.md
  - Reference:
      - Overview: reference.md
      - Names:
          - reference/models.md
          - reference/fits.md
          - reference/results.md
          - reference/distributions.md
          - reference/structured.md
          - reference/functions.md
          - reference/tools.md
      - Limits and measurements:
          - limits.md
          - benchmarks.md
          - benchmark-programs.md
          - call-times.md
          - accuracy.md
  - Contributing:
      - architecture.md
      - extending.md
      - reductions.md
      - engines.md
      - search.md
      - file-format.md

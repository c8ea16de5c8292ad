site_name: fastobj
site_dir: .site
# So that the pages can be opened as files.
use_directory_urls: false
exclude_docs: |
  /*.py
  __pycache__/
theme: readthedocs

# A link to a page, a heading or a name that does not exist fails the build.
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [., kernels]
          options:
            extensions: [docs/api_extension.py]
            show_root_heading: true
            show_source: false
            show_bases: false
            show_labels: false
            show_signature_annotations: true
            separate_signature: true
            merge_init_into_class: true
            filters: ["!^_(?!_call__)"]

nav:
  - index.md
  - catalogue.md
  - Ways to train: [training.md, scikit-learn.md, lightgbm.md, dask-and-spark.md]
  - Your own: [callbacks.md, custom-losses-and-metrics.md, across-rows.md]
  - Problems: [scores.md, ranking-and-groups.md, survival.md, quantiles-and-distributions.md]
  - Recipes:
      - recipes/claim-counts.md
      - recipes/forecast-with-costs.md
      - recipes/rare-fraud.md
      - recipes/search-ranking.md
      - recipes/survival-curves.md
      - recipes/rows-from-totals.md
      - recipes/a-fairness-penalty.md
      - recipes/tuning-with-optuna.md
      - recipes/many-classes.md
      - recipes/explaining-and-exporting.md
  - Reference:
      - losses-and-metrics.md
      - api-reference.md
      - saving.md
      - how-losses-learn.md
      - threads-and-compiled-code.md
      - performance.md
  - For contributors:
      - contributing/architecture.md
      - contributing/adding-a-loss.md
      - contributing/hessians.md
      - contributing/stored-formats.md
      - contributing/checks.md

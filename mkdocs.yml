site_name: dimorph
strict: true
use_directory_urls: false
theme: {name: readthedocs, highlightjs: false, navigation_depth: 2}
extra_css: [tables.css]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
exclude_docs: "*.py"
hooks: [docs/generated.py]
markdown_extensions: [toc: {permalink: true}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            inherited_members: true
            filters: ["!^_"]
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - index.md
  - Worked examples:
      - examples/find-a-formula.md
      - examples/fit-a-curve.md
      - examples/differential-equations.md
      - examples/train-a-closure.md
  - How to:
      - how-to/tables.md
      - how-to/trust.md
      - how-to/knowledge.md
      - how-to/templates.md
      - how-to/reports.md
      - how-to/export.md
      - how-to/outputs-and-classes.md
      - how-to/approximate.md
      - how-to/dynamics.md
      - how-to/closures.md
      - how-to/openfoam.md
      - how-to/solver.md
      - how-to/scale.md
      - how-to/from-pysr.md
  - Reference:
      - reference/commands.md
      - reference/python.md
      - reference/settings.md
      - reference/formulas.md
      - reference/json.md
      - reference/model-file.md
  - Methods and measurements:
      - methods/benchmarks.md
      - methods/search.md
      - methods/inference.md
      - methods/curve-fits.md
      - methods/classes.md
      - methods/dynamics.md
      - methods/closures.md
      - methods/solver.md
      - methods/gender.md
      - methods/recombination.md
      - methods/architecture.md

site_name: jaxsel
theme: readthedocs
exclude_docs: "*.py"
hooks: [docs/equations.py]
markdown_extensions: [tables, fenced_code]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options: { heading_level: 3, show_root_heading: true, show_source: false, members_order: source, filters: ["!^_"] }
validation: { anchors: warn }
nav:
  - index.md
  - Walk-throughs: [fit.md, batch.md, sdss.md, regression.md]
  - From a table to a paper: [overmassive.md, evolution.md, mass_functions.md]
  - Statistics: [methods.md, relation.md, population.md, checks.md, sampling.md, predict.md, compare.md, papers.md]
  - Inputs: [catalogues.md, surveys.md, published.md, samples.md, provenance.md]
  - Reference: [commands.md, config.md, keys.md, python.md, api.md, results.md, plots.md]
  - Running: [scale.md, speed.md]
  - Developing: [extending.md, architecture.md, contributing.md]

site_name: glucofmu
theme:
  name: material
  font: false
exclude_docs: "*.py"
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences]
hooks: [tools/notebook_pages.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            preload_modules: [cosim, pycontrol]
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_if_no_docstring: true
            show_signature_annotations: true
            separate_signature: true
            docstring_section_style: list
            filters: ["!^_"]
nav:
  - index.md
  - tutorial.md
  - simglucose.md
  - Studies: [trials.md, people.md, validation.md, trial-design.md, cohorts.md, scenarios.md, devices.md, outcomes.md, open-loop.md, scaling.md]
  - Controllers: [controllers.md, debugging.md, plugins.md, firmware.md, check.md, mpc-and-oref0.md, control-design.md]
  - Learning: [gymnasium.md, libraries.md, training.md, benchmark.md, injections.md, unannounced.md]
  - Models:
      - models/index.md
      - models/uva-padova.md
      - models/sorensen.md
      - models/mvp.md
      - models/hovorka.md
      - models/bergman.md
      - models/shared-parts.md
      - models/insulins.md
      - models/type-2.md
      - modelica-library.md
      - own-model.md
      - own-ports.md
      - populations.md
      - sbml.md
  - Real data: [cgm-data.md, fitting.md]
  - FMUs: [toolchain.md, engines.md, co-simulation.md, portable-fmus.md]
  - Reference: [speed.md, files.md, lockstep.md, architecture.md, api.md]

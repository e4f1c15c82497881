site_name: glucofmu
theme:
  name: material
  font: false
extra_css: [site.css]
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
  - Home: index.md
  - Begin: [install.md, tutorial.md, simglucose.md, glossary.md]
  - Develop a controller: [controllers.md, debugging.md, check.md, plugins.md, firmware.md]
  - Run a study: [trials.md, people.md, trial-design.md, validation.md]
  - Train a policy: [gymnasium.md, libraries.md, training.md, benchmark.md, unannounced.md, injections.md]
  - Use real data: [cgm-data.md, fitting.md]
  - Bring a model: [own-model.md, sbml.md, own-ports.md, populations.md, open-loop.md]
  - Work in another tool: [portable-fmus.md, co-simulation.md, modelica-library.md, control-design.md]
  - Reference:
      - The parts of a study: [cohorts.md, scenarios.md, devices.md, outcomes.md, mpc-and-oref0.md, files.md]
      - Physiology:
          - models/index.md
          - models/uva-padova.md
          - models/sorensen.md
          - models/mvp.md
          - models/hovorka.md
          - models/bergman.md
          - models/shared-parts.md
          - models/insulins.md
          - models/type-2.md
      - Computing: [speed.md, scaling.md, engines.md, lockstep.md, toolchain.md]
      - Code: [api.md, internals.md, architecture.md]

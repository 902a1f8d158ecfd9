site_name: ldct-bench
site_description: Train and compare low-dose CT denoisers
site_dir: build/site
use_directory_urls: false  # so that the site also opens from a folder
strict: true

theme:
  name: readthedocs
  highlightjs: false  # it would come from another host
extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - index.md
      - start/first-run.md
      - start/read-the-report.md
  - How-to guides:
      - how-to/your-scans.md
      - how-to/download.md
      - how-to/simulate.md
      - how-to/bring-your-model.md
      - how-to/evaluate.md
      - how-to/patients.md
      - how-to/denoise.md
      - how-to/share-weights.md
      - how-to/other-programs.md
      - how-to/new-architecture.md
      - how-to/ablation.md
      - how-to/advanced-networks.md
      - how-to/plugins.md
      - how-to/long-runs.md
      - how-to/tune.md
      - how-to/studies.md
      - how-to/more-scores.md
      - how-to/masks.md
      - how-to/physics.md
      - how-to/your-phantom.md
      - how-to/reader-study.md
      - how-to/paper.md
      - how-to/share-results.md
      - how-to/python.md
      - how-to/troubleshooting.md
  - Explanations:
      - explanation/psnr.md
      - explanation/statistics.md
      - explanation/leakage.md
      - explanation/training.md
      - explanation/simulation.md
      - explanation/physics.md
      - explanation/speed.md
  - Reference:
      - reference/cli.md
      - reference/config.md
      - reference/api.md
      - reference/data.md
      - reference/open-data.md
      - reference/phantom-scans.md
      - reference/denoised-files.md
      - reference/methods.md
      - reference/plugins.md
      - reference/weights.md
      - reference/importing.md
      - reference/onnx.md
      - reference/jobs.md
      - reference/systems.md
      - reference/evaluate.md
      - reference/no-reference.md
      - reference/studies.md
      - reference/run-folder.md
      - reference/bundles.md
      - reference/scores.md
      - reference/radiomics.md
      - reference/beyond-psnr.md
      - reference/masks.md
      - reference/reports.md
      - reference/paper.md
      - reference/viewer.md
      - reference/physics.md
      - reference/readers.md
      - reference/glossary.md
  - measurements.md
  - Contributing:
      - contributing.md
      - explanation/one-slice.md

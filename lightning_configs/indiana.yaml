# The Indiana University chest X-ray collection: free-text reports, and no boxes.
# Its sim_* columns are simulated, so any survival figure from this config is too.
#   survbind fit --config lightning_configs/indiana.yaml --data.table studies.csv
data:
  class_path: survbind.data.ChestXrayDataModule
  init_args:
    image: image
    findings: findings
    impression: impression
    numeric: [sim_age, sim_crp]
    time: sim_time
    event: sim_event
    split: split
model:
  class_path: survbind.models.MRANet
  init_args:
    backbone:
      class_path: survbind.encoders.ResNet
      init_args: {model: timm/resnet50.a1_in1k}
    reports: {decoder: distilbert/distilgpt2}

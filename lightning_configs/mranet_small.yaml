# MRANet with small open encoders, for a table like the simulated chest cohort's.
#   survbind simulate --chest chest
#   survbind fit --config lightning_configs/mranet_small.yaml --data.table chest/studies.csv
data:
  class_path: survbind.data.ChestXrayDataModule
  init_args:
    image: image
    findings: findings
    impression: impression
    numeric: [age, crp]
    categorical: [sex]
    boxes: boxes.csv # null if you have none
    split: split # null draws 70/10/20 by patient
    time_unit: days
model:
  class_path: survbind.models.MRANet
  init_args:
    backbone:
      class_path: survbind.encoders.ResNet
      init_args: {model: timm/resnet18.a1_in1k}
    reports: {decoder: distilbert/distilgpt2, epochs: 4}

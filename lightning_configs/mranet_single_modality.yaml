# An MLP on each modality alone, beside their late fusion, after the paper's Table 3.
# Its rows on backbones are in mranet_backbones.yaml and mranet_prior.yaml.
#   survbind compare --config lightning_configs/mranet_small.yaml \
#     --config lightning_configs/mranet_single_modality.yaml --data.table studies.csv
compare:
  seeds: [0]
  models:
    All three:
      model:
        class_path: survbind.models.LateFusion
        init_args:
          backbone: ${oc.select:model.init_args.backbone,null}
          learner: mlp
    Image:
      model:
        class_path: survbind.models.LateFusion
        init_args:
          backbone: ${oc.select:model.init_args.backbone,null}
          learner: mlp
          modalities: [image]
    True report:
      model:
        class_path: survbind.models.LateFusion
        init_args:
          backbone: ${oc.select:model.init_args.backbone,null}
          learner: mlp
          modalities: [report]
    Clinical:
      model:
        class_path: survbind.models.LateFusion
        init_args:
          backbone: ${oc.select:model.init_args.backbone,null}
          learner: mlp
          modalities: [clinical]

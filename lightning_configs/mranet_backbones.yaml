# The image alone, with the backbone frozen or tuned, after the paper's Table 3. Tuning wants a GPU.
#   survbind compare --config lightning_configs/mranet_small.yaml \
#     --config lightning_configs/mranet_backbones.yaml --data.table studies.csv
compare:
  seeds: [0]
  models:
    Frozen:
      model:
        class_path: survbind.models.ImageOnly
        init_args:
          backbone: ${oc.select:model.init_args.backbone,null}
    Tuned:
      model:
        class_path: survbind.models.ImageOnly
        init_args:
          backbone: ${oc.select:model.init_args.backbone,null}
          tuned: true

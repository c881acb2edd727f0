# SurvBind beside its rivals (the paper's Table 1), and ridge Cox. Give it after a cohort's config:
#   survbind compare --config study.yaml --config lightning_configs/survbind_comparison.yaml
compare:
  seeds: [0, 1, 2]
  models:
    SurvBind: {}
    MMD: {model: {class_path: survbind.models.MMD}}
    HGCN: {model: {class_path: survbind.models.HGCN}}
    ShaSpec: {model: {class_path: survbind.models.ShaSpec}}
    ridge Cox: {model: {class_path: survbind.models.Cox}}

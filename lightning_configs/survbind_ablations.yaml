# SurvBind without each loss, on fewer modalities (both from the paper's Table 2), and without its
# linear path.
# Give it after the config of a cohort that has the modalities `slide` and `report`.
compare:
  seeds: [0, 1, 2]
  models:
    SurvBind: {}
    neither loss: {model: {objective: {alignment: 0, disambiguation: 0}}}
    no alignment: {model: {objective: {alignment: 0}}}
    no disambiguation: {model: {objective: {disambiguation: 0}}}
    slide only: {data: {use: [slide]}}
    report only: {data: {use: [report]}}
    slide and report: {data: {use: [slide, report]}}
    network alone: {model: {linear: false}}

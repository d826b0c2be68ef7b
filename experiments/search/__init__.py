"""Find good designs: by asking a trained model, or by running a simulator.

Every command states its designs as a space (`spaces`), and its objectives and constraints as a
`problem`. Those that choose new designs do so by `acquisition`. The `queries` only ask a model.
`optimization` goes on `running` a simulator, and keeps a `history` of the runs. `sampler` offers
the same choices to Optuna.
"""

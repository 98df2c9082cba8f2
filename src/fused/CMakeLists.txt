sley_objects(sley_fused epilogue.c output.c pipeline.c plan.c run.c schedule.c weights.c workspace.c)

sley_objects(sley_fused
  allgather.c args.c epilogue.c matmul.c norm.c norm_shared.c
  output.c pipeline.c plan.c problem.c run.c
  schedule.c weights.c weights_pack.c weights_request.c workspace.c)

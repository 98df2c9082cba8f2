sley_objects(sley_comm
  comm.c config.c end.c enrol.c health.c init.c lobby.c lobby_all.c query.c resources.c split.c
  ballot.c bind.c buffers.c control.c cpu_shares.c hosts.c life.c
  add.c blame.c call.c flight.c group.c group_run.c order.c
  meeting.c seat.c verdict.c
  notice.c network/attach.c network/cards.c network/envoy.c network/mirror.c network/news.c
  watch/dump.c watch/lag.c watch/report.c watch/slow.c
  profile.c team.c tie.c tuning.c)
add_subdirectory(recovery)

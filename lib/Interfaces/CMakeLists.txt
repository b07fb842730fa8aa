qdq_library(QDQInterfaces
  AtenAttention.cpp
  AtenAutocast.cpp
  AtenOperators.cpp
  AtenPrecision.cpp
  AtenRoles.cpp
  AtenScaling.cpp
  AtenWindows.cpp
  CoreRoles.cpp
  LinalgPrecision.cpp
  LinalgRoles.cpp
  LinalgWindows.cpp
  Precision.cpp
  Roles.cpp
  TosaRoles.cpp
  TosaWindows.cpp
  LINK QDQBuilders)

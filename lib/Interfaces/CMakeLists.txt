qdq_library(QDQInterfaces
  AtenAttention.cpp
  AtenRoles.cpp
  LinalgRoles.cpp
  Roles.cpp
  LINK QDQUtils)
